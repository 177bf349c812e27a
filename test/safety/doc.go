// Package safety tests on a real cluster that nothing is deleted or switched off without a yes.
package safety
