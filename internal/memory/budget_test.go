package memory

import (
	"fmt"
	"reflect"
	"testing"
)

func TestAllPoolsTogetherHaveOneBound(t *testing.T) {
	var claimed int64
	for _, field := range reflect.ValueOf(NewBudget()).Fields() {
		if !field.CanInterface() {
			continue
		}
		pool := field.Interface().(*Pool)
		for holder := range 100 {
			for pool.Empty(fmt.Sprint(holder)).Resize(64 << 10) {
				claimed += 64 << 10
			}
		}
	}
	if claimed > 292<<20+LargeFetch {
		t.Errorf("%d MiB could be claimed", claimed>>20)
	}
}

func TestCallsOfManyLinksLeaveRoomForAParty(t *testing.T) {
	transfers := NewBudget().Transfers
	for link := range 100 {
		for transfers.Empty(CallsOf(fmt.Sprint(link))).Resize(1_000_000) {
		}
	}
	if !transfers.Empty("reader").Resize(1280 << 10) {
		t.Error("a party has no room")
	}
}
