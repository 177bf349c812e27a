package volume

import (
	"fmt"
	"testing"

	"google.golang.org/grpc/codes"

	"coven/shared/storage"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]string{
		"rbd:pool/image": "rbd:pool/image", "cephfs:fs/a b/c/": "cephfs:fs/a b/c", "cephfs:fs/": "cephfs:fs/",
		"": "", "rbd:pool": "", "rbd:pool/a/b": "", "rbd:pool/a@snap": "", "rbd:po ol/a": "", "nfs:a/b": "",
		"cephfs:fs": "", "cephfs:fs/a/../b": "", "cephfs:fs/..": "", "cephfs:fs/$host": "", "cephfs:f,s/a": "",
	} {
		h, err := Parse(text)
		if want == "" && Code(err) != codes.NotFound || want != "" && h.String() != want {
			t.Errorf("%q: got %s, %v; want %q", text, h, err, want)
		}
	}
}

func TestAFolderBelongsToOneCluster(t *testing.T) {
	h := Derive(storage.Config{Cluster: "one", FileSystem: "fs"}, storage.CephFS, "../pvc")
	if parsed, err := Parse(h.String()); err != nil || parsed != h || !h.IsFolderOf("one") || h.IsFolderOf("on") {
		t.Errorf("%s: %v", h, err)
	}
	for _, name := range []string{"", "coven/one", "coven/one/mine", h.Name + "/sub", h.Name + ".deleting"} {
		if (Handle{Name: name}).IsFolderOf("one") {
			t.Errorf("%q could be deleted", name)
		}
	}
}

func TestPick(t *testing.T) {
	for _, c := range []struct {
		Range
		least, want int64
		code        codes.Code
	}{
		{Range{}, 0, 1 << 30, codes.OK},
		{Range{Required: MiB + 1}, 0, 2 * MiB, codes.OK},
		{Range{Required: 1}, 300 * MiB, 300 * MiB, codes.OK},
		{Range{Limit: 5*MiB + 1}, 0, 5 * MiB, codes.OK},
		{Range{1, 2 * MiB}, 300 * MiB, 0, codes.OutOfRange},
		{Range{Required: 1<<63 - 1}, 0, 0, codes.OutOfRange},
		{Range{Required: -1}, 0, 0, codes.InvalidArgument},
	} {
		if got, err := c.Pick(c.least); got != c.want || Code(err) != c.code {
			t.Errorf("%+v: got %d, %v", c, got, err)
		}
	}
}

func TestCheckTakeover(t *testing.T) {
	self := Claim{Cluster: "one", Node: "a", Machine: "m"}
	silent, alive := Lock{Client: "client.1"}, Lock{Client: "client.1", Alive: true}
	for name, c := range map[string]struct {
		lock  Lock
		claim Claim
		may   bool
	}{
		"its own, from before a reboot":  {alive, Claim{"one", "a", "m", "client.1"}, true},
		"its claim on an earlier lock":   {alive, Claim{"one", "a", "m", "client.0"}, false},
		"another machine of its name":    {silent, Claim{"one", "a", "n", "client.1"}, false},
		"a node that may be cut off":     {silent, Claim{"one", "b", "n", "client.1"}, false},
		"a node that was detached":       {silent, Claim{}, true},
		"a stranger":                     {alive, Claim{}, false},
		"a cluster that is gone":         {silent, Claim{"two", "a", "n", "client.1"}, true},
		"a lock that was placed by hand": {Lock{Client: "client.1", Manual: true}, Claim{}, false},
	} {
		if err := CheckTakeover(c.lock, c.claim, self); (err == nil) != c.may {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestACodeSurvivesWrapping(t *testing.T) {
	if err := fmt.Errorf("cannot: %w", Errorf(codes.NotFound, "gone")); Code(err) != codes.NotFound || err.Error() != "cannot: gone" {
		t.Errorf("got %s, %v", Code(err), err)
	}
}

func TestParseSnapshot(t *testing.T) {
	for text, want := range map[string]Snapshot{
		"rbd:pool/image@march":      {Handle{storage.RBD, "pool", "image"}, "march"},
		"cephfs:fs/mail/a@b@weekly": {Handle{storage.CephFS, "fs", "mail/a@b"}, "weekly"},
		"rbd:pool/image":            {},
		"rbd:pool/image@":           {},
		"cephfs:fs/a@../../b":       {},
		"cephfs:fs/a@..":            {},
		"march@march":               {},
	} {
		got, err := ParseSnapshot(text)
		if got != want || (err == nil) != (got.String() == text) {
			t.Errorf("%q: got %+v, %v", text, got, err)
		}
	}
}

func TestCheckEviction(t *testing.T) {
	self := Claim{Cluster: "one", Node: "a"}
	silent, alive := Lock{Client: "client.1"}, Lock{Client: "client.1", Alive: true}
	local, fenced := Owner{Local: true}, Owner{Fenced: true}
	own, other := Claim{"one", "a", "m", "client.1"}, Claim{"one", "b", "n", "client.1"}
	for name, c := range map[string]struct {
		lock  Lock
		claim Claim
		owner Owner
		may   bool
	}{
		"its own, from before a reboot":        {alive, own, local, true},
		"its own, with no claim yet":           {silent, Claim{}, local, true},
		"its claim on another's silent client": {silent, own, Owner{}, false},
		"its claim on another's live client":   {alive, own, Owner{}, false},
		"a forged lock with no claim":          {silent, Claim{}, Owner{}, false},
		"a forged claim of another cluster":    {silent, Claim{"two", "a", "m", "client.1"}, Owner{}, false},
		"a node that may be cut off":           {silent, other, Owner{}, false},
		"a node that shares its address":       {alive, other, local, false},
		"a fenced node that was detached":      {silent, Claim{}, fenced, true},
		"a fenced node that was not":           {silent, other, fenced, false},
		"a stranger":                           {alive, Claim{}, Owner{}, false},
		"a lock that was placed by hand":       {Lock{Client: "client.1", Manual: true}, own, local, false},
	} {
		if err := CheckEviction(c.lock, c.claim, self, c.owner); (err == nil) != c.may {
			t.Errorf("%s: %v", name, err)
		}
	}
}
