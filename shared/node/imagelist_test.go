package node

import (
	"fmt"
	"testing"

	"coven/shared/spec"
)

const imageTable = `REF TYPE DIGEST SIZE PLATFORMS LABELS
app:1                    oci sha256:a 1.0 MiB linux/amd64 coven.archive=A,io.cri-containerd.pinned=pinned
r.test/b:1               oci sha256:b 1.0 MiB linux/amd64 coven.archive=B,io.cri-containerd.image=managed,io.cri-containerd.pinned=pinned
r.test/b@sha256:earlier  oci sha256:c 1.0 MiB linux/amd64 coven.archive=C,io.cri-containerd.pinned=pinned
r.test/unpinned:1        oci sha256:d 1.0 MiB linux/amd64 coven.archive=B
r.test/pulled:1          oci sha256:e 1.0 MiB linux/amd64 -
localhost/coven/pause:v1 oci sha256:f 1.0 MiB linux/amd64 coven.archive=P,io.cri-containerd.pinned=pinned
`

func TestALoadedImageGetsTheNamesThatPodsUse(t *testing.T) {
	have := parseImageList(imageTable)
	loaded := withFullNames([]spec.Image{{SHA256: "old", Names: []string{"docker.io/library/app:1"}}, {SHA256: "A", Names: []string{"app:1"}}})
	if got := fmt.Sprint(loaded); got != "[{old []} {A [docker.io/library/app:1]}]" {
		t.Fatalf("the spec's images are %s", got)
	}
	if got := fmt.Sprint(have.has(loaded[1]), have.fullNames(loaded[1])); got != "false [{app:1 docker.io/library/app:1}]" {
		t.Errorf("got %s", got)
	}
	if !have.has(spec.Image{SHA256: "B", Names: []string{"r.test/b:1"}}) || have.has(spec.Image{SHA256: "B", Names: []string{"r.test/unpinned:1"}}) {
		t.Error("only a pinned image counts")
	}
}

func TestOnlyNamesThatCovenLoadedAreRemoved(t *testing.T) {
	missing, unwanted := parseImageList(imageTable).tidy([]spec.Image{{SHA256: "B", Names: []string{"r.test/b:1"}}})
	if got := fmt.Sprint(missing, unwanted); got != "[{r.test/b:1 r.test/b@sha256:b}] [app:1 r.test/b@sha256:earlier r.test/unpinned:1]" {
		t.Errorf("got %s", got)
	}
}
