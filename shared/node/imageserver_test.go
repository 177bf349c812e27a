package node

import (
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"
)

func TestARegistryOnLocalhostComesAfterTheImageServer(t *testing.T) {
	files, err := RenderRegistries(`[{host: localhost, url: "http://localhost/cache", override_path: true}]`)
	if err != nil || len(files) != 1 || files[0].Path != localhostHosts || !strings.HasPrefix(string(files[0].Data), string(imageServerHosts())) {
		t.Fatalf("got %+v, %v", files, err)
	}
	var read struct{ Host map[string]registryHost }
	if err := toml.Unmarshal(files[0].Data, &read); err != nil || len(read.Host) != 2 || !read.Host["http://localhost/cache"].OverridePath {
		t.Errorf("%v in:\n%s", err, files[0].Data)
	}
}
