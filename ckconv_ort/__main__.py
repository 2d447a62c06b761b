import sys

from ckconv_ort.cli import main

sys.exit(main())
