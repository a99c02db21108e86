package ofi

// Connect starts connecting a MSG endpoint to a listener, and gives the peer data (at most
// 55 bytes on verbs, 256 on tcp). An event on the endpoint's EQ tells the outcome.
func (e *Endpoint) Connect(address Address, data []byte) error {
	return e.info.within("connect", gates(&e.gate), func() error {
		if e.info.Type != MSG || e.request != nil {
			return invalid("only a MSG endpoint without a request can")
		}
		if err := e.info.checkAddress(address); err != nil {
			return err
		}
		if e.destination != nil && e.destination.String() != address.String() {
			return invalid("the endpoint was opened for %v, not %v", e.destination, address)
		}
		return e.events.locked(func() error {
			return e.domain.control(func() error {
				if err := checkConnData(e.native.Object, data); err != nil {
					return err
				}
				if e.dialled.Swap(true) {
					return invalid("an endpoint connects only once")
				}
				return e.native.Connect(address, data)
			})
		})
	})
}

// Accept accepts the request that the endpoint was opened with, and gives the peer data.
// Post receives first. An event on the endpoint's EQ tells the outcome.
func (e *Endpoint) Accept(data []byte) error {
	return e.info.within("accept", gates(&e.gate), func() error {
		if e.request == nil {
			return invalid("the endpoint has no request")
		}
		return e.request.ifPending(func() error {
			return e.domain.control(func() error {
				if err := checkConnData(e.native.Object, data); err != nil {
					return err
				}
				delete(e.request.listener.pending, e.request)
				e.dialled.Store(true)
				return e.native.Accept(data)
			})
		})
	})
}

// Shutdown ends the connection of a MSG endpoint, whose peer gets EventShutdown.
// Outstanding operations may complete with an error, or only when the endpoint is closed.
func (e *Endpoint) Shutdown() error {
	return e.info.within("shut down", gates(&e.gate), func() error {
		if e.info.Type != MSG || !e.dialled.Load() {
			return errNotConnected
		}
		return e.events.locked(func() error { return e.exclusively(e.native.Shutdown) })
	})
}
