// Package metricsserver declares metrics-server.
package metricsserver

import (
	_ "embed"

	"coven/templates/addon"
)

var (
	//go:embed objects.yaml
	objects string
	//go:embed patches.yaml
	patches string
	// The pins keep the Kubernetes libraries of its own release, whose type names its generated OpenAPI definitions use.
	//go:embed pins.mod
	goMod []byte
	//go:embed pins.sum
	goSum []byte
)

const (
	name    = "metrics-server"
	module  = "sigs.k8s.io/metrics-server"
	purpose = `"kubectl top" and autoscaling need`
)

// Addon is metrics-server. Its objects are Coven's own.
var Addon = addon.Addon{
	Name: name,
	Switch: &addon.Switch{
		Name:        "enable-metrics",
		Description: "Whether to run " + name + ", which " + purpose + ": true or false.",
		Purpose:     purpose,
	},
	Images: []string{name},
	Part: &addon.Part{
		GoMod: goMod, GoSum: goSum, Module: module,
		Programs:        map[string]string{name: module + "/cmd/metrics-server"},
		VersionVariable: "k8s.io/client-go/pkg/version.gitVersion",
	},
	Objects:  objects,
	Patches:  patches,
	PodLabel: name,
}
