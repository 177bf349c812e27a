// Package templates lists the add-ons. Each is declared in a folder of its own, with its objects and patches.
package templates

import (
	_ "embed"

	"coven/templates/addon"
	"coven/templates/coredns"
	"coven/templates/ingress"
	"coven/templates/kubeproxy"
	"coven/templates/localpath"
	"coven/templates/metallb"
	"coven/templates/metricsserver"
	"coven/templates/snapshots"
)

// Addons is every add-on. One that needs another's CustomResourceDefinitions comes after it.
var Addons = []addon.Addon{
	kubeproxy.Addon,
	coredns.Addon,
	metricsserver.Addon,
	localpath.Addon,
	ingress.Addon,
	snapshots.Addon,
	metallb.Addon,
}

// Lock is the text of upstream.lock, which package vendoring interprets.
//
//go:embed upstream.lock
var Lock string
