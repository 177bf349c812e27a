// Package snapshots declares the API of volume snapshots, and upstream's controller for it.
package snapshots

import (
	_ "embed"

	"coven/templates/addon"
)

var (
	//go:embed objects.yaml
	objects string
	//go:embed patches.yaml
	patches string
	//go:embed pins.mod
	goMod []byte
	//go:embed pins.sum
	goSum []byte
)

const (
	name       = "snapshot-controller"
	repository = "github.com/kubernetes-csi/external-snapshotter"
	module     = repository + "/v8"

	definitions = "templates/snapshot-definitions.yaml"
	controller  = "templates/snapshot-controller.yaml"
)

// Addon is upstream's snapshot-controller, with its CustomResourceDefinitions and the class for Ceph. The leading
// master does the driver's side of the work.
var Addon = addon.Addon{
	Name:    name,
	Purpose: "VolumeSnapshots need to be taken or deleted; those that exist are kept",
	Switch: &addon.Switch{
		Name:        "volume-snapshots",
		Description: "Whether to run " + name + " while the cluster has a Ceph, for VolumeSnapshots: true or false. Set it to false if you run your own.",
		Default:     true,
	},
	When:   addon.WhenCeph,
	Images: []string{name},
	Part: &addon.Part{
		GoMod: goMod, GoSum: goSum, Module: module,
		Programs:        map[string]addon.Program{name: {Package: module + "/cmd/" + name}},
		VersionVariable: "main.version",
		Templates: []addon.Template{
			{Path: definitions, Module: repository + "/client/v8", Files: []string{"config/crd/snapshot.storage.k8s.io_*.yaml"}},
			{Path: controller, Module: module, Files: []string{"deploy/kubernetes/" + name + "/*-" + name + ".yaml"}},
		},
	},
	Upstream: []string{definitions, controller},
	Objects:  objects,
	Patches:  patches,
}
