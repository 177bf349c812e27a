// Package realhosts tests a cluster against what real hosts and their operators do:
// firewalls, another nft, resolvers, long names and linked data folders.
package realhosts
