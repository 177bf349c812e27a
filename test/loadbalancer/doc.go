// Package loadbalancer tests on real machines the addresses that move between them: those of
// LoadBalancer Services, and the API's.
package loadbalancer
