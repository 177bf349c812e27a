package controlplane

import "coven/shared/spec"

// authorize gives the API server the flags and files that decide who may call it.
func (p podOptions) authorize(spec.Spec) {}
