// Package conformance runs upstream's tests through the e2e action.
package conformance
