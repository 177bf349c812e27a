package gossip

import "testing"

func TestMembersStayTogetherThroughARotation(t *testing.T) {
	m := newModel(t)
	a, b := m.start(master), m.start(worker)
	m.awaitPool(a, b)
	old, fresh := a.cfg.Key, []byte(noise(KeyBytes))
	joins := func(from, to member) bool {
		_, err := from.list.Join([]string{to.cfg.Bind.String()})
		return err == nil
	}
	for step, keys := range [][][]byte{{old, fresh}, {fresh, old}, {fresh}} {
		for _, turn := range []member{a, b} {
			check(t, turn.UseKeys(keys[0], keys[1:]...))
			if !joins(a, b) || !joins(b, a) {
				t.Fatalf("they part when %s takes step %d", turn.cfg.Unit, step)
			}
		}
	}
	late := m.start(another)
	if joins(late, a) {
		t.Error("the old key is still accepted")
	}
	check(t, late.UseKeys(fresh))
	m.awaitPool(a, b, late)
}
