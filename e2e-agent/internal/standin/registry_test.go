package standin

import (
	"errors"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"coven/shared/host"
	"coven/shared/payload"
)

func TestEachTagIsAnImageOfItsOwnWithEveryLayer(t *testing.T) {
	p := &payload.Payload{Dir: t.TempDir()}
	for _, path := range []string{payload.BaseLayer, payload.AgnhostLayer} {
		layer, err := textLayer(map[string]string{path: "content"})
		if err = errors.Join(err, host.Public(p.Path(path), layer).Write()); err != nil {
			t.Fatal(err)
		}
		p.Files = append(p.Files, payload.File{Path: path, SHA256: host.Digest(layer), Size: int64(len(layer))})
	}
	server := httptest.NewServer(newRegistry(p))
	defer server.Close()
	pull := func(image string) (id v1.Hash, layers int, err error) {
		tag, err := name.NewTag(server.Listener.Addr().String() + "/set/" + image)
		if err != nil {
			return id, 0, err
		}
		img, err := remote.Image(tag)
		if err != nil {
			return id, 0, err
		}
		all, err := img.Layers()
		for _, layer := range all {
			content, err := layer.Compressed()
			if err != nil {
				return id, 0, err
			}
			// The client fails the read if the digest is wrong.
			_, _, err = v1.SHA256(content)
			if err = errors.Join(err, content.Close()); err != nil {
				return id, 0, err
			}
		}
		id, unnamed := img.ConfigName()
		return id, len(all), errors.Join(err, unnamed)
	}
	ids := map[v1.Hash]bool{}
	for image, want := range map[string]int{"pause:1": 1, "busybox:1": 2, "agnhost:1": 3, "agnhost:2": 3, "kitten:1": 3} {
		id, layers, err := pull(image)
		if err != nil || layers != want || ids[id] {
			t.Errorf("%s is %s, with %d layers: %v", image, id, layers, err)
		}
		ids[id] = true
	}
	if _, _, err := pull("perl:5"); err == nil || !strings.Contains(err.Error(), `no stand-in for "perl"`) {
		t.Errorf("an unknown image gives %v", err)
	}
}
