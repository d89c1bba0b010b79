package expr

import (
	"strings"

	"github.com/stele/stele/colmeta/internal/sql"
)

// suggest returns a hint that names the candidate nearest to name, if one is near.
func suggest(name string, candidates []string) string {
	const longest = 100
	hint, limit := "", min(len(name)/3+1, 3)
	for _, candidate := range candidates {
		if len(name) > longest || max(len(name)-len(candidate), len(candidate)-len(name)) > limit {
			continue
		}
		if distance := edits(strings.ToLower(name), strings.ToLower(candidate)); distance <= limit && distance < len(name) {
			hint, limit = "; did you mean "+sql.QuoteName(candidate)+"?", distance-1
		}
	}
	return hint
}

// edits counts the insertions, deletions and changes that turn a into b.
func edits(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
