// Package ssh tests the ssh provider, and providers' programs, over real sshd.
package ssh
