package agent

import (
	"maps"
	"testing"

	"coven/shared/relation"
)

func TestWhatIsNews(t *testing.T) {
	seen := settledLoop(t).Store.View()
	for _, c := range []struct {
		name       string
		self, peer relation.Unit
		change     func(*relation.Record)
		news       bool
	}{
		{"a worker's state", "master/0", "worker/0", func(r *relation.Record) { r.Status.State = relation.Error }, false},
		{"a worker's warning", "master/0", "worker/0", func(r *relation.Record) { r.Warnings = []string{"low on disk"} }, false},
		{"a worker's bag", "master/0", "worker/0", func(r *relation.Record) { r.CNI = nil }, true},
		{"what a worker has applied", "master/0", "worker/0", func(r *relation.Record) { r.Applied.Revision++ }, true},
		{"a master's message", "worker/0", "master/0", func(r *relation.Record) { r.Status.Message = "import etcd" }, false},
		{"a master's state", "worker/0", "master/0", func(r *relation.Record) { r.Status.State = relation.Active }, true},
		{"the unit's own bag", "worker/0", "worker/0", func(r *relation.Record) { r.CNI = nil }, false},
	} {
		now, r := seen, seen.Records[c.peer]
		r.Counter++
		c.change(&r)
		now.Records = maps.Clone(seen.Records)
		now.Records[c.peer] = r
		if got := isNews(c.self, seen, now); got != c.news {
			t.Errorf("%s: news is %t", c.name, got)
		}
	}
}
