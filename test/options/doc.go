// Package options tests each option by its effect on a real cluster.
package options
