// Each function here does in one cgo call what a C++ caller would do in several free ones.
// Pairs cross the boundary packed: two uint32 lengths, then the key, then the value.
// A function that can fail returns a malloc'ed message, or NULL.
#include <stdlib.h>
#include <string.h>
#include <rocksdb/c.h>

static inline char *bench_put(rocksdb_t *db, rocksdb_writeoptions_t *o, char *key, size_t key_size,
                              char *value, size_t value_size) {
	char *err = NULL;
	rocksdb_put(db, o, key, key_size, value, value_size, &err);
	return err;
}

static inline char *bench_delete(rocksdb_t *db, rocksdb_writeoptions_t *o, char *key, size_t key_size) {
	char *err = NULL;
	rocksdb_delete(db, o, key, key_size, &err);
	return err;
}

static inline char *bench_put_batch(rocksdb_t *db, rocksdb_writeoptions_t *o, rocksdb_writebatch_t *batch,
                                    char *packed, size_t size) {
	rocksdb_writebatch_clear(batch);
	for (char *end = packed + size; packed < end;) {
		uint32_t sizes[2];
		memcpy(sizes, packed, sizeof sizes);
		char *key = packed + sizeof sizes;
		rocksdb_writebatch_put(batch, key, sizes[0], key + sizes[0], sizes[1]);
		packed = key + sizes[0] + sizes[1];
	}
	char *err = NULL;
	rocksdb_write(db, o, batch, &err);
	return err;
}

typedef struct {
	char *err;
	size_t size;
	unsigned char found;
} bench_answer;

// bench_get pins the value and copies it once, if it fits.
static inline bench_answer bench_get(rocksdb_t *db, rocksdb_readoptions_t *o, char *key, size_t key_size,
                                     char *dst, size_t room) {
	bench_answer a = {0};
	rocksdb_get_into_buffer(db, o, key, key_size, dst, room, &a.size, &a.found, &a.err);
	return a;
}

typedef struct {
	char *err;
	rocksdb_iterator_t *rest; // NULL once the scan is over
	size_t size;
} bench_page;

// bench_scan packs up to limit pairs into dst. Without an iterator it opens one and seeks to from.
static inline bench_page bench_scan(rocksdb_t *db, rocksdb_readoptions_t *o, rocksdb_iterator_t *it, int backwards,
                                    char *from, size_t from_size, size_t limit, char *dst, size_t room) {
	bench_page page = {0};
	if (it == NULL) {
		it = rocksdb_create_iterator(db, o);
		(backwards ? rocksdb_iter_seek_for_prev : rocksdb_iter_seek)(it, from, from_size);
	}
	for (; rocksdb_iter_valid(it); (backwards ? rocksdb_iter_prev : rocksdb_iter_next)(it)) {
		rocksdb_slice_t key = rocksdb_iter_key_slice(it), value = rocksdb_iter_value_slice(it);
		uint32_t sizes[2] = {key.size, value.size};
		size_t size = sizeof sizes + key.size + value.size;
		if (size > room) {
			page.err = strdup("an entry is larger than the scan buffer");
			break;
		}
		if (page.size + size > room) {
			page.rest = it;
			return page;
		}
		char *at = dst + page.size;
		memcpy(at, sizes, sizeof sizes);
		memcpy(at + sizeof sizes, key.data, key.size);
		memcpy(at + sizeof sizes + key.size, value.data, value.size);
		page.size += size;
		if (--limit == 0) {
			break;
		}
	}
	rocksdb_iter_get_error(it, &page.err);
	rocksdb_iter_destroy(it);
	return page;
}
