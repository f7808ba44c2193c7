from spark_dist.cli import main

raise SystemExit(main())
