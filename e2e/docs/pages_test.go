package docs

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stele/stele/e2e/internal/harness"
)

const root = "../.."

var must = harness.Must

type page struct{ path, text string }

func (p page) name() string { return strings.TrimSuffix(filepath.Base(p.path), ".md") }

func readPages(t *testing.T) (pages []page) {
	t.Helper()
	paths, err := filepath.Glob(root + "/docs/*.md")
	must(t, err)
	for _, path := range append(paths, root+"/README.md", root+"/CHANGELOG.md") {
		text, err := os.ReadFile(path)
		must(t, err)
		pages = append(pages, page{path, string(text)})
	}
	return pages
}

var (
	blockPattern   = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")
	linkPattern    = regexp.MustCompile(`\]\(([^):]+)\)`)
	headingPattern = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnchor    = regexp.MustCompile(`[^\w\- ]`)
)

func (p page) blocks(language string) (blocks []string) {
	for _, match := range blockPattern.FindAllStringSubmatch(p.text, -1) {
		if match[1] == language {
			blocks = append(blocks, match[2])
		}
	}
	return blocks
}

func (p page) prose() string { return blockPattern.ReplaceAllString(p.text, "") }

func (p page) hasAnchor(anchor string) bool {
	return slices.ContainsFunc(headingPattern.FindAllStringSubmatch(p.prose(), -1), func(heading []string) bool {
		return strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-") == anchor
	})
}

func TestLinksLeadSomewhere(t *testing.T) {
	pages := readPages(t)
	for _, p := range pages {
		for _, link := range linkPattern.FindAllStringSubmatch(regexp.MustCompile("`[^`]*`").ReplaceAllString(p.prose(), ""), -1) {
			file, anchor, _ := strings.Cut(link[1], "#")
			path := p.path
			if file != "" {
				path = filepath.Join(filepath.Dir(p.path), file)
			}
			if _, err := os.Stat(path); err != nil {
				t.Errorf("%s: %v", p.name(), err)
			} else if anchor != "" && !slices.ContainsFunc(pages, func(to page) bool { return to.path == path && to.hasAnchor(anchor) }) {
				t.Errorf("%s: %s has no such heading", p.name(), link[1])
			}
		}
	}
}

func TestEveryPageIsListed(t *testing.T) {
	pages := readPages(t)
	for _, p := range pages {
		isLinked := slices.ContainsFunc(pages, func(from page) bool {
			return from.name() == "README" && strings.Contains(from.text, filepath.Base(p.path)+")")
		})
		if !isLinked && p.name() != "README" {
			t.Errorf("the README does not link to %s", p.name())
		}
	}
}
