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
	// The pins hold its libraries at the versions that Kubernetes is built with, so that Go compiles those once.
	//go:embed pins.mod
	goMod []byte
	//go:embed pins.sum
	goSum []byte
)

const (
	name    = "metrics-server"
	secret  = name + "-tls"
	module  = "sigs.k8s.io/metrics-server"
	purpose = `"kubectl top" and autoscaling need`
)

// Addon is metrics-server. Its objects are Coven's own.
var Addon = addon.Addon{
	Name:    name,
	Purpose: purpose,
	Switch: &addon.Switch{
		Name:        "enable-metrics",
		Description: "Whether to run " + name + ", which " + purpose + ": true or false.",
		Default:     true,
	},
	Options: []addon.Option{{
		Name:        "metrics-certificate",
		Description: "verified gives " + name + " a certificate from the cluster's authority, which the API servers check. With unverified it makes its own, and they accept any.",
		Default:     verified,
		Before:      new(unverified),
		Parse:       parseCertificate,
	}},
	Reads:       []string{"profile"},
	Certificate: &addon.Certificate{Service: name, Secret: secret},
	Images:      []string{name},
	Part: &addon.Part{
		GoMod: goMod, GoSum: goSum, Module: module,
		Programs:        map[string]addon.Program{name: {Package: module + "/cmd/metrics-server"}},
		VersionVariable: "k8s.io/client-go/pkg/version.gitVersion",
	},
	Objects:  objects,
	Patches:  patches,
	PodLabel: name,
}
