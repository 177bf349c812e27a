// Package access works inside a model's machines for the operator: it runs a
// command on many of them, and copies files to and from them.
package access
