// Package builds deploys builds of Kubernetes other than the pinned ones.
package builds
