// Package localpath declares the local-path provisioner, which makes volumes on a node's own disk.
package localpath

import (
	_ "embed"

	"coven/templates/addon"
)

var (
	//go:embed objects.yaml
	objects string
	//go:embed patches.yaml
	patches string
	// The pins hold its libraries at the versions that Kubernetes is built with, so that Go compiles those once.
	//go:embed pins.mod
	goMod []byte
	//go:embed pins.sum
	goSum []byte
)

const (
	// Option turns the add-on on.
	Option = "local-volumes"
	// Class is the StorageClass.
	Class = "local-path"
	// Provisioner is the name by which a class asks for this add-on.
	Provisioner = "rancher.io/local-path"
	// Folder has a folder for each volume of a node. patches.yaml sets it.
	Folder = "/var/lib/local-volumes"

	program  = "local-path-provisioner"
	module   = "github.com/rancher/" + program
	template = "templates/local-path.yaml"
)

// Addon is upstream's provisioner and its manifest. Its helper pods run the payload's toolbox.
var Addon = addon.Addon{
	Name:    "local-path",
	Purpose: "makes and deletes the volumes of the StorageClass " + Class,
	Switch: &addon.Switch{
		Name: Option, Default: true,
		Description: "Whether to offer the StorageClass " + Class + ", whose volumes are folders on a node's own disk: true or false. " +
			"It is the default class while there is no Ceph and no other default.",
	},
	Images: []string{program},
	Part: &addon.Part{
		GoMod: goMod, GoSum: goSum, Module: module,
		Programs:        map[string]addon.Program{program: {Package: module}},
		VersionVariable: "main.VERSION",
		Templates:       []addon.Template{{Path: template, Module: module, Files: []string{"deploy/local-path-storage.yaml"}}},
	},
	Upstream:  []string{template},
	Objects:   objects,
	Patches:   patches,
	Namespace: "local-path-storage",
	PodLabel:  program,
}
