package advice

import (
	"strings"
	"testing"

	"coven/master-agent/internal/kube"
)

func TestAWarningOfWhatIsUnservedNamesWhatToSet(t *testing.T) {
	for want, u := range map[string]kube.Unserved{
		"it has no StorageClass (1 more like it); set the masters' option local-volumes to true, add Ceph": {Claims: []kube.UnservedClaim{{Name: "ns/a"}, {Name: "ns/b"}}},
		`"local-path"; set the masters' option local-volumes`:                                              {Claims: []kube.UnservedClaim{{Name: "ns/a", Class: "local-path"}}, Classes: []string{"fast"}},
		`no StorageClass "fsat"; make it again with storageClassName set to one of fast`:                   {Claims: []kube.UnservedClaim{{Name: "ns/a", Class: "fsat"}}, Classes: []string{"fast"}},
	} {
		if got := claimWarnings(u); len(got) != 1 || got[0].IsFault() || !strings.Contains(got[0].Error(), want) {
			t.Errorf("got %v, want a warning with %q", got, want)
		}
	}
}
