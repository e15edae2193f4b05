import sys

from spark_ml_data.cli.main import main

sys.exit(main())
