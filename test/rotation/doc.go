// Package rotation tests the rotation and the renewal of a real cluster's keys.
package rotation
