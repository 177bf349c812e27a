// Package health tests on real machines that a status tells the truth.
package health
