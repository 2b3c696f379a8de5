from jaxcap.score import main

raise SystemExit(main())
