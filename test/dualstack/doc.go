// Package dualstack tests the pod network of a real cluster in both address families.
package dualstack
