package main

import (
	"flag"
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/stele/stele"
	"github.com/stele/stele/internal/yamlfile"
)

// configFile is what the file of --config holds: any flag, and services.
type configFile struct {
	services []stele.Service
	applied  []appliedSetting // those that no flag or variable overrode
}

type appliedSetting struct {
	flag  string
	value yamlfile.Value
}

// read sets the flags that are not set yet.
func (c *configFile) read(flags *flag.FlagSet) error {
	path := flags.Lookup("config").Value.String()
	if path == "" {
		return nil
	}
	file, err := yamlfile.Read(path)
	if err != nil {
		return err
	}
	overridden, seen := givenFlags(flags), map[string]bool{}
	var services yamlfile.Value
	for _, pair := range file.Root().Pairs() {
		// A key may also be spelled as the flag's variable.
		name := strings.TrimPrefix(keyName(pair.Key.Text()), "stele-")
		switch f := flags.Lookup(name); {
		case seen[name]:
			pair.Key.Mistake("%s is given twice", name)
		case name == "services":
			services = pair.Value
		case f == nil || name == "config":
			pair.Key.Mistake("unknown key %.80q; the keys at this indentation are services and the flags of stele serve --help", pair.Key.Text())
		case !overridden[name]:
			c.apply(flags, f, pair.Value)
		}
		seen[name] = true
	}
	c.services = readServices(services, flags.Lookup("tokens").Value.String() != "")
	return file.Err()
}

func keyName(spelled string) string { return strings.ReplaceAll(strings.ToLower(spelled), "_", "-") }

func (c *configFile) apply(flags *flag.FlagSet, f *flag.Flag, given yamlfile.Value) {
	values := oneOrList(given)
	if _, repeatable := f.Value.(*list); len(values) > 1 && !repeatable {
		given.Mistake("%s must be a single value", f.Name)
	}
	for _, value := range values {
		text := value.Text()
		if getter, ok := f.Value.(flag.Getter); ok && value.Given() {
			switch getter.Get().(type) { // the flag package's own messages name no cause
			case bool:
				text = strconv.FormatBool(value.Bool())
			case time.Duration:
				text = value.Duration().String()
			}
		}
		if err := flags.Set(f.Name, text); err != nil && value.Given() {
			value.Mistake("%s is %.80q: %v", f.Name, text, err)
		} else if err != nil {
			value.Mistake("%s has no value", f.Name)
		}
		c.applied = append(c.applied, appliedSetting{f.Name, value})
	}
}

func oneOrList(value yamlfile.Value) []yamlfile.Value {
	if value.IsList() {
		return value.Items()
	}
	return []yamlfile.Value{value}
}

// locate adds the line of the setting that an error names, by its flag or its value.
// Some mistakes, such as a file that is missing, show only when the server starts.
func (c *configFile) locate(err error) error {
	if err == nil {
		return nil
	}
	mentions := func(word string) bool {
		found, _ := regexp.MatchString(`(^|[\s"'(])`+regexp.QuoteMeta(word)+`($|[\s"'),:;])`, err.Error())
		return found && word != ""
	}
	for _, clue := range []func(appliedSetting) string{
		func(s appliedSetting) string { return s.value.Text() },
		func(s appliedSetting) string { return "--" + s.flag },
		func(s appliedSetting) string {
			path, _ := filepath.Abs(s.value.Text())
			return path
		},
	} {
		for _, setting := range c.applied {
			if mentions(clue(setting)) {
				return fmt.Errorf("%s: %s: %w", setting.value.Where(), setting.flag, err)
			}
		}
	}
	return err
}

func givenFlags(flags *flag.FlagSet) map[string]bool {
	given := map[string]bool{}
	flags.Visit(func(f *flag.Flag) { given[f.Name] = true })
	return given
}
