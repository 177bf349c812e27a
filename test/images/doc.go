// Package images tests, on a real cluster, the images and programs that nodes
// get: the payload's own, and those that an operator loads.
package images
