// What an exporter does with slurmrestd's /jobs before Prometheus sees anything: decode it with encoding/json.
package main

import (
	"encoding/json"
	"fmt"
	"os"
)

type number struct{ Number int64 }

type job struct {
	ID        int64    `json:"job_id"`
	State     []string `json:"job_state"`
	Partition string   `json:"partition"`
	User      string   `json:"user_name"`
	Reason    string   `json:"state_reason"`
	Eligible  number   `json:"eligible_time"`
}

func main() {
	var reply struct{ Jobs []job }
	body, err := os.ReadFile(os.Args[1])
	if err == nil {
		err = json.Unmarshal(body, &reply)
	}
	if err != nil {
		panic(err)
	}
	fmt.Println(len(reply.Jobs))
}
