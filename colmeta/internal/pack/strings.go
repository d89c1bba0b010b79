package pack

// maxString is the length of the longest string in a run.
const maxString = 1 << 14

// groupSize strings borrow their start and end from the first among them, which
// borrows from the first of all. So any string is read in three steps.
const groupSize = 16

// Strings is a run of strings with random access.
type Strings struct {
	listed   bool
	places   Flat // if listed, of each string among the distinct ones
	first    []byte
	alphabet []byte
	// A string is starts bytes of its model, lengths letters, and ends bytes of it.
	starts, lengths, ends Flat
	groups                Flat // where each group's letters begin
	letters               Flat
}

// AppendStrings appends at least one string, none longer than maxString.
func AppendStrings(dst []byte, all []string) []byte {
	if list, places := distinctStrings(all); list != nil {
		dst, all = AppendFlat(AppendUints(dst, len(list)), places), list
	} else {
		dst = append(dst, 0)
	}
	n := len(all)
	starts, lengths, ends := make([]int64, n), make([]int64, n), make([]int64, n)
	var groups, letters []int64
	var codes [256]int64
	for i, s := range all {
		model := all[i&^(groupSize-1)]
		if i%groupSize == 0 {
			model, groups = all[0], append(groups, int64(len(letters)))
		}
		start, end := sharedEnds(s, model)
		starts[i], lengths[i], ends[i] = int64(start), int64(len(s)-start-end), int64(end)
		for _, letter := range []byte(s[start : len(s)-end]) {
			codes[letter], letters = 1, append(letters, int64(letter))
		}
	}
	if n > 1 { // the first is stored whole, and must not widen the others
		starts[0], ends[0] = starts[1], ends[1]
	}
	var alphabet []byte
	for letter, used := range codes {
		if used != 0 {
			codes[letter], alphabet = int64(len(alphabet)), append(alphabet, byte(letter))
		}
	}
	for i, letter := range letters {
		letters[i] = codes[letter]
	}
	dst = AppendBytes(AppendBytes(dst, all[0]), alphabet)
	dst = AppendFlat(AppendFlat(AppendFlat(AppendFlat(dst, starts), lengths), ends), groups)
	return AppendFlat(AppendUints(dst, len(letters)), letters)
}

// distinctStrings lists the strings once each, if they repeat enough for that to pay.
func distinctStrings(all []string) (list []string, places []int64) {
	seen := map[string]int64{}
	places = make([]int64, len(all))
	for i, s := range all {
		place, ok := seen[s]
		if !ok {
			if len(list) >= len(all)/4 {
				return nil, nil
			}
			place, seen[s], list = int64(len(list)), int64(len(list)), append(list, s)
		}
		places[i] = place
	}
	return list, places
}

func sharedEnds(a, b string) (start, end int) {
	shorter := min(len(a), len(b))
	for start < shorter && a[start] == b[start] {
		start++
	}
	for start+end < shorter && a[len(a)-1-end] == b[len(b)-1-end] {
		end++
	}
	return start, end
}

// Strings reads n strings.
func (r *Reader) Strings(n int) (s Strings) {
	if size := r.Count(n); size > 0 {
		s.listed, s.places, n = true, r.Flat(n), size
	}
	s.first, s.alphabet = r.Bytes(), r.Bytes()
	s.starts, s.lengths, s.ends = r.Flat(n), r.Flat(n), r.Flat(n)
	s.groups = r.Flat((n + groupSize - 1) / groupSize)
	s.letters = r.Flat(r.Count(n * maxString))
	return s
}

// Append appends string i to dst.
func (s *Strings) Append(dst []byte, i int) []byte {
	if s.listed {
		i = int(s.places.At(i))
	}
	from := len(dst)
	dst = append(dst, s.first...)
	leader := i &^ (groupSize - 1)
	if i == 0 || len(s.alphabet) == 0 && len(s.first) == 0 {
		return dst
	}
	letter := int(s.groups.At(leader / groupSize))
	if leader > 0 {
		dst = s.edit(dst, from, leader, letter)
	}
	if i == leader {
		return dst
	}
	for j := leader; j < i; j++ {
		letter += int(s.lengths.At(j))
	}
	return s.edit(dst, from, i, letter)
}

// edit turns the model at dst[from:] into string i.
func (s *Strings) edit(dst []byte, from, i, letter int) []byte {
	size := len(dst) - from
	start := int(min(uint64(s.starts.At(i)), uint64(size)))
	end := int(min(uint64(s.ends.At(i)), uint64(size-start)))
	length := int(min(uint64(s.lengths.At(i)), maxString))
	oldEnd, newEnd := len(dst)-end, from+start+length
	dst = append(dst, make([]byte, max(newEnd-oldEnd, 0))...)
	copy(dst[newEnd:], dst[oldEnd:oldEnd+end])
	for j := range length {
		if code := uint64(s.letters.At(letter + j)); code < uint64(len(s.alphabet)) {
			dst[from+start+j] = s.alphabet[code]
		}
	}
	return dst[:newEnd+end]
}
