// Package security tests the security suite on a real cluster, which it makes unsafe in many ways and mends again.
package security
