package main

import (
	"sync"
	"time"
)

const (
	pollWait          = 50 * time.Millisecond
	heartbeatInterval = 200 * time.Millisecond
)

type record struct {
	Partition int32       `json:"partition"`
	Key       *string     `json:"key"`
	Value     *string     `json:"value"`
	Headers   [][2]string `json:"headers"`
	Timestamp int64       `json:"timestamp"`
	Offset    int64       `json:"offset"`
}

func toBytes(text *string) []byte {
	if text == nil {
		return nil
	}
	return []byte(*text)
}

func toText(bytes []byte) *string {
	if bytes == nil {
		return nil
	}
	text := string(bytes)
	return &text
}

type polled struct {
	Records     []record `json:"records"`
	Assigned    []int32  `json:"assigned"`
	Revocations int      `json:"revocations"`
}

// An inbox gathers what a consumer's goroutines see between two polls.
type inbox struct {
	mutex       sync.Mutex
	records     []record
	assigned    map[int32]bool
	revocations int
	failure     error
}

func newInbox() *inbox { return &inbox{assigned: map[int32]bool{}} }

func (i *inbox) add(r record) {
	i.mutex.Lock()
	defer i.mutex.Unlock()
	i.records = append(i.records, r)
}

func (i *inbox) assign(partitions ...int32) {
	i.mutex.Lock()
	defer i.mutex.Unlock()
	for _, partition := range partitions {
		i.assigned[partition] = true
	}
}

func (i *inbox) revoke(partitions ...int32) {
	i.mutex.Lock()
	defer i.mutex.Unlock()
	for _, partition := range partitions {
		delete(i.assigned, partition)
	}
	i.revocations += len(partitions)
}

func (i *inbox) fail(err error) {
	i.mutex.Lock()
	defer i.mutex.Unlock()
	i.failure = err
}

func (i *inbox) take() (polled, error) {
	i.mutex.Lock()
	defer i.mutex.Unlock()
	taken := polled{Records: i.records, Revocations: i.revocations}
	for partition := range i.assigned {
		taken.Assigned = append(taken.Assigned, partition)
	}
	i.records = nil
	return taken, i.failure
}
