package localpath_test

import (
	"strings"
	"testing"

	"coven/shared/payload"
	"coven/templates/localpath"
)

// The provisioner reads these from text inside a ConfigMap, where nothing else checks them.
func TestThePatchesNameTheToolboxAndTheFolder(t *testing.T) {
	for _, want := range []string{"image: " + payload.ToolboxImage + "\n", `["` + localpath.Folder + `"]`, "k8s-app: " + localpath.Addon.PodLabel} {
		if !strings.Contains(localpath.Addon.Patches, want) {
			t.Errorf("patches.yaml lacks %q", want)
		}
	}
}
