package enforcer

import (
	"sync/atomic"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"coven/shared/netpol"
)

const (
	// monitorBuffer holds the events of kube-proxy's largest transactions. The kernel uses only as much as is unread.
	monitorBuffer = 32 << 20
	// nfgenmsgSize is the length of the header that comes before a message's attributes, and starts with the family.
	nfgenmsgSize = 4
)

// monitor counts the transactions that change the table, from the kernel's own events. That finds any
// edit, and costs far less than listing a large table each time that kube-proxy has changed its own.
type monitor struct {
	conn         *netlink.Conn
	transactions atomic.Int64
	// lost is set once events were missed.
	lost, stopping atomic.Bool
	done           chan struct{}
}

func startMonitor(touched func()) (*monitor, error) {
	conn, err := netlink.Dial(unix.NETLINK_NETFILTER, &netlink.Config{Groups: 1 << (unix.NFNLGRP_NFTABLES - 1)})
	if err != nil {
		return nil, err
	}
	// A smaller buffer overflows sooner, which only has the table written again.
	_ = conn.SetReadBuffer(monitorBuffer)
	m := &monitor{conn: conn, done: make(chan struct{})}
	go func() {
		defer close(m.done)
		m.count(touched)
		if !m.stopping.Load() {
			m.lost.Store(true)
			touched()
		}
	}()
	return m, nil
}

// count returns when the socket is closed or has overflowed.
func (m *monitor) count(touched func()) {
	inTable := false
	for {
		messages, err := m.conn.Receive()
		if err != nil {
			return
		}
		for _, message := range messages {
			switch {
			case message.Header.Type&0xff != unix.NFT_MSG_NEWGEN:
				inTable = inTable || isAboutTable(message.Data)
			case inTable:
				// A new generation ends each transaction.
				inTable = false
				m.transactions.Add(1)
				touched()
			}
		}
	}
}

// isAboutTable relies on every kind of object giving its table's name in the same attribute.
func isAboutTable(data []byte) bool {
	if len(data) < nfgenmsgSize || tableFamilies[nftables.TableFamily(data[0])] == "" {
		return false
	}
	attributes, err := netlink.NewAttributeDecoder(data[nfgenmsgSize:])
	for err == nil && attributes.Next() {
		if attributes.Type() == unix.NFTA_TABLE_NAME {
			return attributes.String() == netpol.TableName
		}
	}
	return false
}

func (m *monitor) sawMoreThan(transactions int64) bool {
	return m.lost.Load() || m.transactions.Load() > transactions
}

func (m *monitor) stop() {
	m.stopping.Store(true)
	_ = m.conn.Close() // It was only read from.
	<-m.done
}
