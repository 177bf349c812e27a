// Package defaults tests that an option's default is declared in the catalog alone.
package defaults
