// Package s3 runs SeaweedFS as an S3 store with a private authority, inside the tests' network namespace.
package s3
