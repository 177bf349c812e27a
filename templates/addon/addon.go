// Package addon has the types that declare an add-on. The catalog of options, the payload's
// builder, the renderer and the masters all read the same declaration.
package addon

import "encoding/json"

// Addon is a set of Kubernetes objects that the masters apply, and try and take back as one.
//
// The masters leave alone a CustomResourceDefinition of the add-on that someone else has
// installed, and never delete one that still has objects.
type Addon struct {
	// Name also names its part of the payload, and its condition "addon-NAME".
	Name string
	// Purpose ends the warning "delete NAME, which ..." that turning it off gives.
	Purpose string

	// Switch turns it on. It runs unless its Switch, an option that Enables it, or When says no.
	Switch *Switch
	// When is empty, or the condition under which it runs: WhenCeph or WhenNoExternalCloud.
	When Condition
	// Options are further options of the masters that only this add-on reads.
	Options []Option
	// Reads names the catalog's own options that change its objects. They go back with it if its trial fails.
	Reads []string

	// Images names the payload's images that its pods run. Its objects write "some-name" as __SOME_NAME_IMAGE__.
	Images []string
	// Pulls has the full names of its other images, which the nodes pull or an operator loads.
	Pulls []string
	// Part builds the images and templates that only this add-on needs.
	Part *Part

	// Upstream has the paths of upstream's templates in the payload.
	Upstream []string
	// Objects is YAML documents to add.
	Objects string
	// Patches is YAML documents, each a Patch of one of this add-on's objects.
	Patches string
	// Namespace takes the objects that name none. It is kube-system if empty.
	Namespace   string
	Certificate *Certificate

	// PodLabel is the value of the label k8s-app on its pods, which a drain may evict without asking.
	PodLabel string
	Health   Health
}

// Switch is an option of the masters that is true or false.
type Switch struct {
	Name, Description string
	// Default is for new clusters. A stored spec that is older than the option has it false.
	Default bool
}

// Option is an option of the masters.
type Option struct {
	Name, Description, Default string
	// Before is the value in a stored spec that is older than the option, if that is not Default.
	Before *string
	// Enables keeps the add-on off while the option is empty.
	Enables bool
	// Parse checks a value that is not empty, and returns what it does to the add-on. An error gives the cause and the fix.
	Parse func(value string) (Change, error)
}

// Change is what the value of an option does to an add-on.
type Change struct {
	// Objects are added to it. Each is in JSON.
	Objects []json.RawMessage
	Patches []Patch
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

// TurnedOnBy names the option that turns the add-on on, or is empty if it has none.
func (a Addon) TurnedOnBy() string {
	if a.Switch != nil {
		return a.Switch.Name
	}
	for _, o := range a.Options {
		if o.Enables {
			return o.Name
		}
	}
	return ""
}

// IsOptional reports whether an option turns the add-on on. Such add-ons start after DNS.
func (a Addon) IsOptional() bool { return a.TurnedOnBy() != "" }

// Certificate has the masters keep a serving certificate for one of the add-on's Services, as tls.crt
// and tls.key in one of its Secrets. The cluster's authority signs it, which objects write as __CLUSTER_CA__, in base64.
type Certificate struct{ Service, Secret string }

// Part is an add-on's share of the payload. A node gets its images only while the add-on runs.
type Part struct {
	// GoMod and GoSum pin the sources. They are stored under other names, since embedding skips a folder with a go.mod.
	GoMod, GoSum []byte
	// Module is the module whose pinned version tags the images.
	Module string
	// Programs has the program of each image that the part builds, by the image's name.
	Programs map[string]Program
	// VersionVariable is the variable that the linker sets to that version, if there is one.
	VersionVariable string
	Templates       []Template
}

// Program is the one static program of an image.
type Program struct {
	// Package is its main package, which GoMod lists as a tool.
	Package string
	// Path is where the image has it, as its entrypoint. It is /usr/local/bin/IMAGE if empty.
	Path string
	// Root has it run as root, and not as user 65532.
	Root bool
}

// Template is upstream's manifests, which the payload's build copies unchanged from a pinned module.
type Template struct {
	// Path is where the payload has it, as "templates/NAME.yaml".
	Path string
	// Module is in the part's GoMod, and GoSum has the checksum of its files.
	Module string
	// Files are patterns, as for path.Match, of the module's YAML files. They are joined in this order.
	Files []string
}

// Health adds to the check of every add-on: each workload has a ready pod, and each APIService is available.
type Health struct {
	// Unchecked is the code of a condition that tells the nodes not to probe the add-on,
	// which is reported when patches leave it no pods. Title names the add-on there.
	Unchecked, Title string
	// ServesDNS has it checked in the phase dns-ready.
	ServesDNS bool
}

// Condition is a fact about the cluster on which a patch or an add-on depends.
type Condition string

// The conditions.
const (
	WhenSharedKernel    Condition = "shared-kernel"
	WhenOneNode         Condition = "one-node"
	WhenCeph            Condition = "ceph"
	WhenNoCeph          Condition = "no-ceph"
	WhenNoExternalCloud Condition = "no-external-cloud"
)

// Conditions lists them all.
var Conditions = []Condition{WhenSharedKernel, WhenOneNode, WhenCeph, WhenNoCeph, WhenNoExternalCloud}

// EveryName is the name by which an add-on's own patch means all its objects of the kind.
const EveryName = "*"

// Patch is one change to one object of the add-ons. docs/addons.md describes the format.
type Patch struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
	// When is empty, or the condition under which the patch applies.
	When Condition `json:"when,omitempty"`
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
