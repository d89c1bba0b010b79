package colmetahttp

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"time"

	"github.com/stele/stele/colmeta"
	"github.com/stele/stele/colmeta/stats"
)

// moment names a version of a table. The zero moment is the present.
type moment struct {
	Version colmeta.Version `json:"version,omitempty"`
	Time    time.Time       `json:"at,omitzero"`
}

func (m moment) parameters() string {
	values := url.Values{}
	if m.Version != 0 {
		values.Set("version", strconv.FormatInt(int64(m.Version), 10))
	}
	if !m.Time.IsZero() {
		values.Set("at", m.Time.Format(time.RFC3339Nano))
	}
	return "?" + values.Encode()
}

func parseMoment(values url.Values) (at colmeta.At, err error) {
	for name := range values {
		switch name {
		case "version":
			var version int64
			version, err = strconv.ParseInt(values.Get(name), 10, 64)
			at.Version = colmeta.Version(version)
		case "at":
			at.Time, err = time.Parse(time.RFC3339Nano, values.Get(name))
		default:
			err = errors.New("only version and at are known")
		}
		if err != nil {
			return at, invalid(fmt.Errorf("parameter %q: %w", name, err))
		}
	}
	return at, nil
}

type query struct {
	Where string `json:"where,omitempty"`
	moment
	Select  []string  `json:"select,omitempty"`
	Grouped bool      `json:"grouped,omitempty"`
	Joins   []join    `json:"joins,omitempty"`
	Keys    []keys    `json:"keys,omitempty"`
	Now     time.Time `json:"now,omitzero"`
	Zone    string    `json:"zone,omitempty"`
}

type join struct {
	Column string `json:"column"`
	Table  string `json:"table"`
	Key    string `json:"key"`
	Where  string `json:"where,omitempty"`
	moment
}

type keys struct {
	Column string            `json:"column"`
	Type   typeName          `json:"type"`
	Values []json.RawMessage `json:"values"`
}

func encodeQuery(q colmeta.Query) query {
	encoded := query{Where: q.Where, moment: moment(q.At), Select: q.Select, Grouped: q.Grouped, Now: q.Now}
	if q.Zone != nil && q.Zone != time.Local { // the server's "Local" may be another zone, and without one it allows for all
		encoded.Zone = q.Zone.String()
	}
	for _, j := range q.Joins {
		encoded.Joins = append(encoded.Joins, join{j.Column, j.Table, j.Key, j.Where, moment(j.At)})
	}
	for _, k := range q.Keys {
		encoded.Keys = append(encoded.Keys, keys{k.Column, typeName{k.Type}, encodeValues(k.Type, append([]stats.Value{}, k.Values...))})
	}
	return encoded
}

func (q query) decode(table string) (decoded colmeta.Query, err error) {
	decoded = colmeta.Query{Table: table, Where: q.Where, At: colmeta.At(q.moment), Select: q.Select, Grouped: q.Grouped, Now: q.Now}
	if q.Zone != "" {
		if decoded.Zone, err = time.LoadLocation(q.Zone); err != nil {
			return decoded, fmt.Errorf("%q is not a time zone such as UTC or Europe/Paris", q.Zone)
		}
	}
	for _, j := range q.Joins {
		decoded.Joins = append(decoded.Joins, colmeta.Join{Column: j.Column, Table: j.Table, Key: j.Key, Where: j.Where, At: colmeta.At(j.moment)})
	}
	for _, k := range q.Keys {
		values, err := decodeValues(k.Type.Type, k.Values)
		if err != nil {
			return decoded, fmt.Errorf("the keys of %s: %w", k.Column, err)
		} else if k.Values == nil {
			return decoded, fmt.Errorf(`the keys of %s need "values"`, k.Column)
		}
		decoded.Keys = append(decoded.Keys, colmeta.Keys{Column: k.Column, Type: k.Type.Type, Values: values})
	}
	return decoded, nil
}
