// Package policy tests the enforcement of NetworkPolicies on real clusters.
package policy
