// Package addon has the types that declare an add-on. The catalog of options, the payload's
// builder, the renderer and the masters all read the same declaration.
package addon

import "encoding/json"

// Addon is a set of Kubernetes objects that the masters apply, and try and take back as one.
type Addon struct {
	// Name also names its optional part of the payload, and its condition "addon-NAME".
	Name string

	// Switch turns it on. An add-on without one always runs.
	Switch *Switch
	// Options are further options of the masters that only this add-on reads.
	Options []Option
	// Reads names the catalog's own options that change its objects. They go back with it if its trial fails.
	Reads []string

	// Images names the images that its pods run. Its objects write "some-name" as __SOME_NAME_IMAGE__.
	Images []string
	// Part builds those images, if the default payload lacks them. An add-on with a Part needs a Switch.
	Part *Part

	// Upstream is the path in the payload of upstream's template, if there is one.
	Upstream string
	// Objects is YAML documents to add. An object that names no namespace goes into kube-system.
	Objects string
	// Patches is YAML documents, each a Patch.
	Patches string

	// PodLabel is the value of the label k8s-app on its pods, which a drain may evict without asking.
	PodLabel string
	Health   Health
}

// Switch is an option of the masters that is true or false. It is false by default.
type Switch struct {
	Name, Description string
	// Purpose ends the warning "delete NAME, which ..." that turning it off gives.
	Purpose string
}

// Option is an option of the masters.
type Option struct {
	Name, Description, Default string
	// Parse checks a value, and returns the patches that apply it. An error gives the cause and the fix.
	Parse func(value string) ([]Patch, error)
}

// OptionNames lists all the options that change the add-on, apart from the operator's patches.
func (a Addon) OptionNames() (names []string) {
	if a.Switch != nil {
		names = append(names, a.Switch.Name)
	}
	for _, o := range a.Options {
		names = append(names, o.Name)
	}
	return append(names, a.Reads...)
}

// Part is an optional part of the payload: one image for each name in Addon.Images, around a Go program.
type Part struct {
	// GoMod and GoSum pin the sources. They are stored under other names, since embedding skips a folder with a go.mod.
	GoMod, GoSum []byte
	// Module is the module whose pinned version tags the images.
	Module string
	// Programs has the main package of each image, by the image's name.
	Programs map[string]string
	// VersionVariable is the variable that the linker sets to that version, if there is one.
	VersionVariable string
}

// Health adds to the check of every add-on: each workload has a ready pod, and each APIService is available.
type Health struct {
	// Unchecked is the code of a condition that tells the nodes not to probe the add-on,
	// which is reported when patches leave it no pods. Title names the add-on there.
	Unchecked, Title string
	// ServesDNS has it checked in the phase dns-ready.
	ServesDNS bool
}

// The conditions of a patch.
const (
	WhenSharedKernel = "shared-kernel"
	WhenOneNode      = "one-node"
)

// Patch is one change to one object of the add-ons. docs/addons.md describes the format.
type Patch struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
	// When is empty, or the condition under which the patch applies.
	When string `json:"when,omitempty"`
	// Document is a key of a ConfigMap whose YAML text Merge applies to.
	Document string          `json:"document,omitempty"`
	Merge    json.RawMessage `json:"merge,omitempty"`
	// RollsWith names a ConfigMap whose every change replaces the object's pods.
	RollsWith string `json:"rollsWith,omitempty"`
	Drop      bool   `json:"drop,omitempty"`
}

// Target names an object as a patch does.
type Target struct{ Kind, Name string }

// Target is the object that the patch changes.
func (p Patch) Target() Target { return Target{p.Kind, p.Name} }
