package text

import (
	"errors"
	"fmt"
	"slices"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"

	"github.com/stele/stele/datastore/internal/entity"
	"github.com/stele/stele/datastore/transfer/internal/arena"
)

// innerArrayName holds an array that stood in another, which Datastore does not allow.
const innerArrayName = "values"

// objects is a file of plain JSON objects. Its columns are a tree, in which an
// array's elements share the array's column.
type objects struct {
	*File
	*schema
	root   column
	serial int64 // of the object being surveyed
}

func (f *File) surveyObjects(s *schema, tick func(done int64) error) error {
	if s.opts.HeaderLine != 0 {
		return errors.New("--header-line is for CSV, and this is JSON")
	}
	o, ticked := &objects{File: f, schema: s}, int64(0)
	s.lineOf, f.each = f.lineAt, o.each
	err := f.eachObject(func(t *tokens) {
		start := t.InputOffset()
		if hasKey := o.surveyObject(t, &o.root); !hasKey && s.opts.Key != "" {
			t.fail(s.missingKey())
		}
		s.Records++
		s.Unusual = s.Unusual || t.InputOffset()-start > usualSize
	}, func(done int64) error {
		if done == ticked {
			return nil
		}
		ticked = done
		return tick(done)
	})
	if err != nil {
		return err
	}
	if at := slices.IndexFunc(s.all, func(c *column) bool { return c.shapes&hasObject != 0 }); s.Records == 1 && at >= 0 {
		s.note("the file is one object, and so one entity: if %q holds the records, take them out first", s.all[at].path)
	}
	return s.decide()
}

// child returns nil for a name that came after maxColumns others.
func (o *objects) child(parent *column, name []byte) *column {
	if parent == nil {
		return nil
	}
	c := parent.children[string(name)]
	if c != nil || len(o.all) >= maxColumns {
		return c
	}
	path := string(name)
	if parent != &o.root {
		path = parent.path + "." + path
	}
	if c = o.addColumn(string(name), path); parent.children == nil {
		parent.children = map[string]*column{}
	}
	if parent.children[c.name] = c; len(o.all) == maxColumns {
		o.Unusual = true
		o.note("there are over %d different properties: the values of the rest are typed one by one", maxColumns)
	}
	return c
}

func (o *objects) surveyObject(t *tokens, parent *column) (hasKey bool) {
	o.serial++
	serial := o.serial
	for t.open('{'); t.more(); {
		c := o.child(parent, t.scalar())
		if c != nil && c.lastObject == serial {
			t.fail(repeated(c.name))
		} else if c != nil {
			c.lastObject = serial
		}
		if kind := t.peek(); c != nil && c.isKey {
			hasKey = kind == '"' || kind == '0'
		}
		o.surveyValue(t, c, false)
	}
	return hasKey
}

func repeated(name string) error { return fmt.Errorf("the object has the name %q twice", name) }

func (o *objects) surveyValue(t *tokens, c *column, inArray bool) {
	var found shape
	switch kind := t.peek(); {
	case kind == '{':
		if found = hasObject; c != nil {
			t.fail(c.refuseIf(c.wanted != "", "{...}"))
		}
		o.surveyObject(t, c)
	case kind == '[':
		if found = hasArray; inArray {
			found = hasNestedArray
		}
		for t.open('['); t.more(); {
			o.surveyValue(t, c, true)
		}
	case c == nil || kind == 'n':
		t.pass()
	case kind == '"':
		o.surveyString(t, c, t.scalar())
	case kind == '0':
		text := string(t.scalar())
		if t.fail(c.addLiteral(text, t.InputOffset())); c.isKey {
			t.fail(o.addKey(c, text, t.InputOffset()))
		}
	default:
		found = hasBoolean
		t.fail(c.refuseIf(c.wanted != "" && c.wanted != Boolean && c.wanted != String, string(t.scalar())))
	}
	if o.Unusual = o.Unusual || found != 0 && t.StackDepth() > usualDepth; c != nil {
		c.shapes |= found
	}
}

func (o *objects) surveyString(t *tokens, c *column, text []byte) {
	if c.isKey {
		o.checkName(string(text))
		t.fail(o.addKey(c, string(text), t.InputOffset()))
	}
	if c.wanted == "" && c.isString() && len(text) <= entity.MaxIndexedSize {
		c.texts++ // there is nothing left to learn, so it need not be copied
	} else {
		t.fail(c.addText(string(text), t.InputOffset()))
	}
}

// objectReader builds entities by the columns that the survey found.
type objectReader struct {
	*objects
	arena.Arena
}

func (o *objects) each(visit Visit) error {
	r := &objectReader{objects: o}
	var e *pb.Entity
	return o.eachObject(func(t *tokens) {
		r.Reset()
		if e = r.object(t, &o.root); e.Key == nil {
			var err error
			e.Key, err = o.newKey(&r.Arena, nil, "")
			t.fail(err)
		}
	}, func(done int64) error { return visit(e, done) })
}

// loose stands for the columns that were too many to survey.
var loose = &column{textType: String}

func (r *objectReader) object(t *tokens, parent *column) *pb.Entity {
	e := r.Entity()
	for t.open('{'); t.more(); {
		text := t.scalar()
		c := parent.children[string(text)]
		var name string
		switch {
		case c == nil:
			if c, name = loose, string(text); e.Properties[name] != nil {
				t.fail(repeated(name))
			}
		case c.isKey:
			var err error
			e.Key, err = r.newKey(&r.Arena, c, string(t.scalar()))
			t.fail(err)
			continue
		default:
			name = c.name
		}
		e.Properties[name] = r.value(t, c)
	}
	return e
}

func (r *objectReader) value(t *tokens, c *column) (v *pb.Value) {
	var err error
	switch kind := t.peek(); kind {
	case '{':
		v = r.Embed(r.object(t, c))
	case '[':
		return r.array(t, c)
	case '"':
		v, err = c.text(&r.Arena, string(t.scalar()))
	case '0':
		text, to := string(t.scalar()), c.literalType
		if c == loose {
			var alone numbers
			alone.add(text, '.', "")
			to = alone.kind()
		}
		v, err = convertNumber(&r.Arena, text, to)
	case 't', 'f':
		if text := t.scalar(); c.wanted == String {
			v = r.String(string(text))
		} else {
			v = r.Boolean(kind == 't')
		}
	default:
		t.pass()
	}
	if t.fail(err); v == nil {
		v = r.Null()
	}
	v.ExcludeFromIndexes = v.ExcludeFromIndexes || c.unindexed
	return v
}

func (r *objectReader) array(t *tokens, c *column) *pb.Value {
	array, v := r.Array()
	for t.open('['); t.more(); {
		element := r.value(t, c)
		if element.GetArrayValue() != nil {
			holder := r.Entity()
			holder.Properties[innerArrayName] = element
			element = r.Embed(holder)
			element.ExcludeFromIndexes = c.unindexed
		}
		array.Values = append(array.Values, element)
	}
	return v
}
