// Spends from a budget that every process with the same name shares: spend LIMITS NAME CALLS
package main

import (
	"fmt"
	"log"
	"os"
	"strconv"

	"example/rlimit"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 4 {
		log.Fatal("usage: spend LIMITS NAME CALLS")
	}
	calls, err := strconv.Atoi(os.Args[3])
	if err != nil {
		log.Fatal(err)
	}
	limiter, err := rlimit.New(os.Args[1], os.Args[2])
	if err != nil {
		log.Fatal(err)
	}
	defer limiter.Close()

	var decision rlimit.Decision
	admitted := 0
	for ; calls > 0; calls-- {
		if decision, err = limiter.Hit("everyone", 1); err != nil {
			log.Fatal(err)
		}
		if decision.Allowed {
			admitted++
		}
	}
	fmt.Printf("admitted %d, remaining %d\n", admitted, decision.Remaining)
}
