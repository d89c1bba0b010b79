package yamlfile

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

// read describes a file with a value of each type.
func read(text string) (string, error) {
	file, err := Parse("f.yaml", []byte(text))
	if err != nil {
		return "", err
	}
	var out strings.Builder
	for _, item := range file.Root().Fields("items")["items"].Items() {
		v := item.Fields("name", "count", "share", "wait", "on", "env")
		fmt.Fprintln(&out, v["name"].Text(), v["count"].Int(0, 9), v["share"].Float(0, 1), v["wait"].Duration(), v["on"].Bool())
		for _, pair := range v["env"].Pairs() {
			fmt.Fprintln(&out, pair.Key.Text(), pair.Value.Text())
		}
	}
	return out.String(), file.Err()
}

const clean = "items:\n- name: é\n  count: 3\n  share: .5\n  wait: 1m\n  on: yes\n  env: {Path: x}\n"

func TestFormsOfOneFile(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	for _, text := range []string{
		clean, utf16, "\ufeff" + clean, strings.ReplaceAll(clean, "\n", "\r\n"), "---\n" + clean + "---\n", strings.Replace(clean, "count", "Count", 1),
		strings.Replace(clean, "count: 3", "<<: [{count: 3, name: other}, {count: 4}]", 1), strings.Replace(clean, "- name", "- &self\n  <<: *self\n  name", 1),
	} {
		if got, err := read(text); err != nil || got != "é 3 0.5 1m0s true\nPath x\n" {
			t.Errorf("%q gives %q, %v", text, got, err)
		}
	}
}

var mistakes = map[string]string{
	"- a":                           `line 1: expected "items: ..."`,
	"items: 3":                      "line 1: items must be a list",
	"a: b: c":                       "line 1: mapping values are not allowed",
	clean + "- nam: b":              `line 8: unknown key "nam"`,
	clean + "  NAME: b":             "line 8: name is given twice",
	clean + "- name: [b]":           "line 8: name must be a single value",
	clean + "- count: 10":           `line 8: count is "10"; want a whole number from 0 to 9`,
	clean + "- share: NaN":          `line 8: share is "NaN"; want a number from 0 to 1`,
	clean + "- wait: 30":            `line 8: wait is "30"; want a time with its unit`,
	clean + "- on: maybe":           `line 8: on is "maybe"`,
	clean + "---\n" + clean:         "line 9: a second document",
	clean + "- name: \xe9t\n- on:":  "line 8: invalid trailing UTF-8",
	clean + "- name: *x\n- on:":     "line 8: unknown anchor",
	clean + "- name: 'b\n- on:\n":   "line 8: found unexpected end",
	clean + "- on:\n\tname: b\n- a": "line 9: found character that cannot start",
	clean + "- on:\n name: b\n- a":  "line 9: did not find expected key",
}

func TestMistakesNameTheirLine(t *testing.T) {
	for text, want := range mistakes {
		if _, err := read(text); err == nil || !strings.HasPrefix(err.Error(), "f.yaml: "+want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func FuzzRead(f *testing.F) {
	for text := range mistakes {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := read(text); err != nil && !strings.HasPrefix(err.Error(), "f.yaml: line ") {
			t.Fatal(err)
		}
	})
}
