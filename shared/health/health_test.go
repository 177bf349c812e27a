package health

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
)

func codes(l List) (all []Code) {
	for _, c := range l {
		all = append(all, c.Code)
	}
	return all
}

func TestTheWorstRootCauseComesFirstAndNoneIsLost(t *testing.T) {
	l := List{
		Warning("disk", "the disk is nearly full"),
		Failed("addons", "cannot apply").Because("quorum"),
		Waiting("quorum", "no quorum"),
		Blocked("route", "a route is in the way"),
		Failed("ceph", "Ceph is away").Because("absent", "disk"),
	}
	if got, want := codes(l.Sorted()), []Code{"ceph", "route", "quorum", "addons", "disk"}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if got, want := codes(l.RootFaults()), []Code{"quorum", "route", "ceph"}; !reflect.DeepEqual(got, want) {
		t.Errorf("the root faults are %v, want %v", got, want)
	}
}

func TestALongCauseHidesNoOther(t *testing.T) {
	got := List{Failed("a", "%s", strings.Repeat("x", 5000)), Waiting("b", "no quorum").WithFix("start a master")}.Summary()
	if want := strings.Repeat("x", maxFirst) + "; also: no quorum"; got != want {
		t.Errorf("got %q", got)
	}
}

func TestAnErrorKeepsItsWordsAsACondition(t *testing.T) {
	full := Blocked("full", "etcd is full").WithFix("raise the quota")
	for _, c := range []struct {
		err  error
		want Condition
	}{
		{errors.New("broken"), Failed("", "broken")},
		{full, full},
		{fmt.Errorf("cannot commit: %w", full), Blocked("full", "cannot commit: etcd is full").WithFix("raise the quota")},
		{fmt.Errorf("%w, twice", full), Blocked("full", "etcd is full; raise the quota, twice")},
	} {
		if got := Of(c.err); !reflect.DeepEqual(got, c.want) || got.Error() != c.err.Error() {
			t.Errorf("%v: got %#v", c.err, got)
		}
	}
}
