// Package metrics tests enable-metrics on a real cluster. "make test-long" runs it.
package metrics
