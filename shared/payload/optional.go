package payload

// The optional parts that are not add-ons.
const (
	// Suite is upstream's end-to-end tests.
	Suite = "e2e"
	// StandIns is the layers of images that the suite can use with no registry.
	StandIns = "e2e-images"
)

// The files of Suite, and the client that it calls.
const (
	SuiteProgram = "bin/e2e.test"
	SuiteRunner  = "bin/ginkgo"
	Kubectl      = "bin/kubectl"
)

// The files of StandIns. Each is an uncompressed layer.
const (
	BaseLayer       = "layers/base.tar"
	AgnhostLayer    = "layers/agnhost.tar"
	NoNewPrivsLayer = "layers/nonewprivs.tar"
	APIServerLayer  = "layers/sample-apiserver.tar"
	EtcdLayer       = "layers/etcd.tar"
)

// HasSuite reports whether the payload has the part Suite.
func (m Manifest) HasSuite() bool { _, has := m.File(SuiteProgram); return has }

// HasStandIns reports whether the payload has the part StandIns.
func (m Manifest) HasStandIns() bool { _, has := m.File(BaseLayer); return has }
