package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/stele/stele/bench/engine/store"
)

// ratioCap keeps one lopsided row from carrying the mean.
const ratioCap = 4

// figures holds measurements by figureKey, in operations per second, bytes or seconds.
type figures map[string]float64

func figureKey(engine, shape, caseName, row string) string {
	return engine + "/" + shape + "/" + caseName + "/" + row
}

// results is what -save writes and -peers reads.
type results struct {
	Command, Hardware string
	Sizes             sizes
	Figures           figures
}

func (r results) save(path string) error {
	text, err := json.MarshalIndent(r, "", " ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(text, '\n'), 0o644)
}

// addPeers takes the peers' figures from a saved run on like hardware with the same sizes.
func (r results) addPeers(path string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var saved results
	if err := json.Unmarshal(text, &saved); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if saved.Sizes != r.Sizes || saved.Hardware != r.Hardware {
		return fmt.Errorf("%s was measured with %+v on %s, but this run has %+v on %s",
			path, saved.Sizes, saved.Hardware, r.Sizes, r.Hardware)
	}
	maps.DeleteFunc(saved.Figures, func(key string, _ float64) bool { return strings.HasPrefix(key, store.Stele+"/") })
	maps.Copy(r.Figures, saved.Figures)
	return nil
}

// ratio divides Stele's figure by the peers' best, which best chooses from two. ok is false if either is lacking.
func (f figures) ratio(shape, caseName, row string, best func(a, b float64) float64) (ratio float64, ok bool) {
	own, measured := f[figureKey(store.Stele, shape, caseName, row)]
	peer := 0.0
	for _, engine := range store.Engines {
		value, has := f[figureKey(engine.Name, shape, caseName, row)]
		if !has || engine.Name == store.Stele {
			continue
		}
		if ok {
			value = best(peer, value)
		}
		peer, ok = value, true
	}
	return own / peer, ok && measured
}

// score is the geometric mean of a shape's capped speed ratios. Each row weighs the same, in however many cases it runs.
func (f figures) score(shape string) (mean float64, rows int, slower []string) {
	means, slower := f.rowMeans(shape, speedRows, caseNames)
	return geometricMean(means), len(means), slower
}

// rowMeans has, for each row of a shape or a workload that was measured, the geometric mean of its capped ratios.
func (f figures) rowMeans(shape string, rows, cases []string) (rowMeans []float64, slower []string) {
	for _, row := range rows {
		var capped []float64
		for _, caseName := range cases {
			ratio, ok := f.ratio(shape, caseName, row, math.Max)
			if !ok {
				continue
			}
			capped = append(capped, min(ratio, ratioCap))
			if ratio < 1 {
				slower = append(slower, row+" in "+caseName)
			}
		}
		if len(capped) > 0 {
			rowMeans = append(rowMeans, geometricMean(capped))
		}
	}
	return rowMeans, slower
}

func (f figures) hasWorkloads(engine string) bool {
	for key := range f {
		if slices.ContainsFunc(workloads, func(w workload) bool { return strings.HasPrefix(key, engine+"/"+w.name+"/") }) {
			return true
		}
	}
	return false
}

func geometricMean(values []float64) float64 {
	sum := 0.0
	for _, value := range values {
		sum += math.Log(value)
	}
	return math.Exp(sum / float64(len(values)))
}
