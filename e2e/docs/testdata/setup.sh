# What each page takes for granted: a function named after the page makes it.
# The page's own YAML examples are in example1.yaml, example2.yaml and so on.

# background runs `stele serve` or `stele proxy` as a reader would in another shell, in place of the last one.
background() {
	local kind=$2
	finish "$kind"
	[[ " $* " == *" --listen "* ]] || set -- "$@" --listen "$STELE_LISTEN"
	: >"$kind.out"
	"$@" >"$kind.out" &
	echo $! >"$kind.pid"
	until grep -q '^Stele is' "$kind.out"; do
		kill -0 $!
		sleep 0.02
	done
}

finish() {
	[ -f "$1.pid" ] || return 0
	kill "$(cat "$1.pid")"
	wait "$(cat "$1.pid")"
	rm "$1.pid"
}

curl() { command curl --fail --silent --show-error --noproxy '*' "$@"; }

tasks() {
	printf 'id,title,priority,done,owner\nbuy,Buy milk,2,false,ann\ncall,Call home,1,true,bob\n' >tasks.csv
	printf 'indexes:\n- kind: Task\n  properties:\n  - name: done\n  - name: priority\n' >index.yaml
}

backup() {
	tasks
	stele datastore import --data source --project cloud --kind Task --key id tasks.csv
	stele datastore export --data source --project cloud backup
}

events() {
	mkdir events
	duckdb -c "COPY (SELECT 'row'::BLOB AS key, [{family: 'f', qualifier: 'q'::BLOB, timestamp: 1000::BIGINT, value: 'v'::BLOB}] AS cells) TO 'events/0.parquet'"
}

page_README() {
	duckdb -c "COPY (SELECT i AS id, DATE '2024-01-01' + i::INT AS started, month(started) AS month, 'Oslo' AS city FROM range(366) t(i))
		TO 'trips' (FORMAT parquet, PARTITION_BY month)"
}

page_access() {
	openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem -subj /CN=stele -addext subjectAltName=DNS:localhost
	export STELE_TLS_CA=$PWD/cert.pem
	# The page makes its own certificate last, and the server takes a second to notice.
	curl() { command curl --fail --silent --show-error --noproxy '*' --retry 5 --retry-all-errors "$@"; }
}

page_colmeta() { background stele serve --data served; }

page_datastore-tools() {
	tasks
	stele datastore import --project p --kind Task --key id tasks.csv
	services
	background stele serve --data served --config stele.yaml
}

# services has two whose instances never come up, so that their tasks wait.
services() {
	printf 'services:\n  default: {command: [sleep, 600]}\n  backend: {command: [sleep, 600]}\n' >stele.yaml
}

page_workers() {
	services
	background stele serve --config stele.yaml
}

page_task-files() {
	services
	cp example1.yaml queue.yaml
	cp example2.yaml cron.yaml
}

page_estimate() {
	tasks
	echo '{"title": "Buy milk"}' >sample.jsonl
}

page_import-export() {
	backup
	events
	stele bigtable import --project p --instance i --table t events
}

page_moving() {
	backup
	events
}
