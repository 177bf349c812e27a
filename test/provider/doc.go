// Package provider tests the local provider on real machines. The tests need
// root, the payload, the machine image and the build tag "cluster".
package provider
