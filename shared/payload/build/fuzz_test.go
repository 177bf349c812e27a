package build

import (
	"path/filepath"
	"testing"

	"coven/test/fuzzing"
)

// FuzzExtract takes a program out of a release, whatever its entries are called.
func FuzzExtract(f *testing.F) {
	f.Add("kubernetes/test/bin/ginkgo", []byte("program"), false)
	f.Add("../../ginkgo", []byte("program"), false)
	f.Add("", fuzzing.Tar(f, fuzzing.Entry{Name: "other"}, fuzzing.Entry{Name: "bin/ginkgo", Data: []byte("program")}), true)
	f.Fuzz(func(t *testing.T, name string, data []byte, isTar bool) {
		plain := data
		if !isTar {
			plain = fuzzing.Tar(t, fuzzing.Entry{Name: name, Data: data})
		}
		path := fuzzing.Put(t, "release.tar.gz", fuzzing.Gzip(t, plain))
		err := extract(path, []string{"ginkgo"})
		// The folder above is this test's too.
		files, dir := fuzzing.Files(t, filepath.Dir(filepath.Dir(path))), filepath.Base(filepath.Dir(path))
		program, made := files[dir+"/ginkgo"]
		delete(files, dir+"/ginkgo")
		if made != (err == nil) || len(files) != 1 || made && !isTar && program != string(data) {
			t.Errorf("with the error %v, it makes %q beside %d files", err, program, len(files))
		}
	})
}
